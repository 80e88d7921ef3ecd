# Completion of `sandbox` for fish. The program itself names the candidates.
function __sandbox_candidates
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -e words[1]
    command sandbox completion --next -- $words "$typed" 2>/dev/null
end

complete -c sandbox -f -a '(__sandbox_candidates | string match -v ":*")'
complete -c sandbox -n '__sandbox_candidates | string match -q ":*"' -F
complete -c sandbox -n '__sandbox_candidates | string match -q :programs' -a '(__fish_complete_command)'
