#include "backends/protocol.h"

void cell_settings_put(struct buf *out, const struct cell_settings *settings)
{
	wire_put_str(out, settings->workspace_dir);
	wire_put_str(out, settings->agent_dir);
	wire_put_str(out, settings->gateway_workspace);
	wire_put_str(out, settings->gateway_workspace_real);
	wire_put_u8(out, settings->read_only);
}

void cell_settings_get(struct cell_settings *settings, struct wire *wire)
{
	settings->workspace_dir = wire_str(wire);
	settings->agent_dir = wire_str(wire);
	settings->gateway_workspace = wire_str(wire);
	settings->gateway_workspace_real = wire_str(wire);
	settings->read_only = wire_u8(wire);
}

void exec_outcome_put(struct buf *out, const struct exec_outcome *outcome)
{
	wire_put_u8(out, (uint8_t)outcome->ending);
	wire_put_u8(out, outcome->exit_code);
	wire_put_u8(out, outcome->signal);
}

void exec_outcome_get(struct exec_outcome *outcome, struct wire *wire)
{
	outcome->ending = wire_u8(wire);
	outcome->exit_code = wire_u8(wire);
	outcome->signal = wire_u8(wire);
	wire->bad = wire->bad || outcome->ending > EXEC_CANCELLED || outcome->signal > 127;
}
