/* Ending everything below this process, which must be a subreaper so that no orphan escapes. */
#pragma once

/* Sends the signal to every descendant found in /proc, and returns how many there were. */
int descendants_signal(int signal_number);
