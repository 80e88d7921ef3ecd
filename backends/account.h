/* The account that this program runs as, from the user database. Looked up once. */
#pragma once

/* NULL if the database does not know the account. */
const char *account_name(void);
/* "/" if the database does not know the account. */
const char *account_home(void);
