/* A private folder in the state, for what a call builds before it sends or trusts it. */
#pragma once

#include "broker/call.h"

/* Returns its path, or NULL. */
char *workbench_open(const struct broker *broker, struct err *err);
/* Removes the folder, if there is one, and frees the path. */
void workbench_drop(char **path);

#define AUTO_WORKBENCH __attribute__((cleanup(workbench_drop)))
