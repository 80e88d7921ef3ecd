/*
 * A keeper is the parent of one command and adopts every orphan below it, so the whole tree can
 * be ended whatever sessions it has started. It lives until the last of them is gone.
 */
#pragma once

/* Frame types on a keeper's control socket. */
enum keeper_message {
	KEEPER_START, /* to it: strv argv, strv env, str cwd, and what limits_bind_command() takes
		       */
	KEEPER_TERMINATE, /* to it; closing the socket does the same */
	KEEPER_EXITED,	  /* from it: u32 wait status, u8 other processes remain */
};

/* The descriptors that a keeper is given, in order. */
enum { KEEPER_STDIN, KEEPER_STDOUT, KEEPER_STDERR, KEEPER_CONTROL, KEEPER_FD_COUNT };

/* Runs in a fresh fork of the jail's init. */
_Noreturn void keeper_run(const int fds[KEEPER_FD_COUNT]);
