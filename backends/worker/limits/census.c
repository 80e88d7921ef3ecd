#include "backends/worker/limits/census.h"

#include "backends/worker/limits/counter.h"
#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#define KILL_ROUNDS 8

/*
 * A process can take any name, so a name counts only in the machinery. What has lost its keeper is
 * still known by its priority, which it cannot raise, and is a command of its own.
 */
static size_t find_command(const struct census *census, size_t index)
{
	const struct process *all = census->family.items;
	size_t parent = all[index].parent_index;
	if (census->command_of[parent])
		return census->command_of[parent];
	if (text_equal(all[parent].name, "sandbox-keeper"))
		return parent;
	return all[index].nice > all[0].nice ? index : 0;
}

void census_take(struct census *census, pid_t cell)
{
	if (census->command_of)
		return;
	descendants_list(&census->family, cell);
	census->command_of = xcalloc(census->family.count + 1, sizeof(size_t));
	for (size_t i = 1; i < census->family.count; i++) {
		const struct process *process = &census->family.items[i];
		census->command_of[i] = find_command(census, i);
		if (census->command_of[i]) {
			census->processes++;
			census->tasks += scale_tasks(process);
			census->resident_bytes += process->resident_bytes;
		}
	}
}

void census_clear(struct census *census)
{
	family_clear(&census->family);
	free(census->command_of);
	*census = (struct census){ 0 };
}

uint64_t *census_weigh(const struct census *census, census_scale *scale)
{
	uint64_t *weights = xcalloc(census->family.count + 1, sizeof(*weights));
	for (size_t i = 1; i < census->family.count; i++)
		if (census->command_of[i])
			weights[census->command_of[i]] += scale(&census->family.items[i]);
	return weights;
}

size_t census_heaviest(const struct census *census, const uint64_t *weights)
{
	size_t heaviest = 0;
	for (size_t i = 1; i < census->family.count; i++)
		if (weights[i] > weights[heaviest])
			heaviest = i;
	return heaviest;
}

/* Returns how many were not yet dead. */
static size_t kill_members(const struct census *census, pid_t keeper)
{
	const struct process *all = census->family.items;
	size_t living = 0;
	for (size_t i = 1; i < census->family.count; i++) {
		if (!census->command_of[i] || all[census->command_of[i]].pid != keeper)
			continue;
		/*
		 * Forks cannot outrun a signal to a group. Until setsid(), that is the machinery's.
		 */
		pid_t machinery = all[all[census->command_of[i]].parent_index].session;
		if (all[i].group > 1 && all[i].session != machinery)
			kill(-all[i].group, SIGKILL);
		kill(all[i].pid, SIGKILL);
		living += all[i].state != 'Z';
	}
	return living;
}

void census_kill(const struct census *census, size_t command)
{
	pid_t cell = census->family.items[0].pid, keeper = census->family.items[command].pid;
	size_t living = kill_members(census, keeper);
	for (int round = 0; living > 0 && round < KILL_ROUNDS; round++) {
		AUTO_CENSUS struct census again = { 0 };
		census_take(&again, cell);
		living = kill_members(&again, keeper);
	}
}

uint64_t scale_tasks(const struct process *process)
{
	return process->threads ? process->threads : 1;
}

uint64_t scale_writes(const struct process *process)
{
	char path[64];
	struct counters io;
	snprintf(path, sizeof(path), "/proc/%d/io", process->pid);
	counters_read(&io, AT_FDCWD, path);
	uint64_t stored = counters_get(&io, "write_bytes:");
	return stored ? stored : counters_get(&io, "wchar:");
}
