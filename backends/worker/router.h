/* The worker proper: passes frames between the link, on stdin and stdout, and the services. */
#pragma once

int router_main(char **arguments);
