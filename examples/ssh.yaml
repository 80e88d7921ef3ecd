# One sandbox per agent on an SSH host, with your ssh-agent or default key and your known_hosts.
# Copy this to ~/.config/sandbox-broker/config.yaml and change the target.
agents:
  defaults:
    sandbox:
      mode: all
      backend: ssh
      scope: agent
      workspaceAccess: rw
      ssh:
        target: agent@build.example.com
