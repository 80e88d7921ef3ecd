/* SSH material as private files, for as long as a login needs them. */
#pragma once

#include "secrets/secret.h"

enum identity_part {
	IDENTITY_KEY,
	IDENTITY_CERTIFICATE,
	IDENTITY_KNOWN_HOSTS,
	IDENTITY_PART_COUNT
};

/*
 * Repairs what pasting does to SSH material, in place: a BOM, surrounding space, CR and CRLF,
 * line ends spelled as literal \n or \r\n, and a missing final line feed.
 */
void identity_normalize(struct secret *material);

/* A 0700 folder below <state>/identities, locked while it is in use. */
struct identity_dir;

/* NULL on failure. */
struct identity_dir *identity_dir_create(const char *state_dir, struct err *err);
/*
 * Writes the material, normalised, as a 0600 file, and returns its path, which the folder owns.
 * The certificate is named "<key>-cert.pub". Each part is written once. NULL on failure.
 */
const char *identity_dir_write(struct identity_dir *dir, enum identity_part part,
			       struct span material, struct err *err);
/* The same for any other file, as it is. */
const char *identity_dir_put(struct identity_dir *dir, const char *name, struct span content,
			     struct err *err);
const char *identity_dir_path(const struct identity_dir *dir);
/* Removes the folder with its files, and frees dir. Takes NULL too. */
void identity_dir_remove(struct identity_dir *dir);

enum identity_sweeping {
	IDENTITY_SWEEP_ABANDONED, /* the folders that a killed broker left */
	IDENTITY_SWEEP_ALL,	  /* for a daemon that exits without waiting for its logins */
};

void identity_sweep(const char *state_dir, enum identity_sweeping which);

static inline void identity_dir_drop(struct identity_dir **dir)
{
	identity_dir_remove(*dir);
}

#define AUTO_IDENTITY_DIR __attribute__((cleanup(identity_dir_drop)))
