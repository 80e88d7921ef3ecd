#include "sync/git/user_repo.h"

#include "base/path.h"
#include "base/text.h"
#include "sync/gateway/libgit2.h"

#include <unistd.h>

static int read_head(struct user_repo *local, struct err *err)
{
	AUTO_GIT(git_reference) *head = NULL;
	if (git_reference_lookup(&head, local->repository, "HEAD") < 0)
		return handle_failure(err, "read HEAD");
	local->branch = xstrdup(git_reference_symbolic_target(head));
	int valid = 0;
	if (local->branch && (!text_starts_with(local->branch, "refs/heads/") ||
			      git_reference_name_is_valid(&valid, local->branch) < 0 || !valid))
		return err_set(err, ERR_UNSUPPORTED, "HEAD names no branch");
	int status = git_reference_name_to_id(&local->head, local->repository, "HEAD");
	return status < 0 && status != GIT_ENOTFOUND ? handle_failure(err, "read HEAD") : 0;
}

int user_repo_open(struct user_repo *local, const char *workspace, struct err *err)
{
	AUTO_FREE char *git = path_join(workspace, ".git");
	if (access(git, F_OK) < 0)
		return 0;
	libgit2_start();
	if (git_repository_open_ext(&local->repository, workspace, GIT_REPOSITORY_OPEN_NO_SEARCH,
				    NULL) < 0)
		return handle_failure(err, "open the workspace's repository");
	return read_head(local, err) < 0 ? -1 : 1;
}

void user_repo_close(struct user_repo *local)
{
	git_repository_free(mem_take(&local->repository));
	free(mem_take(&local->branch));
}
