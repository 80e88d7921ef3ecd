#compdef sandbox
# Completion of `sandbox` for zsh. The program itself names the candidates.
_sandbox() {
	local -a candidates
	candidates=(${(f)"$(command sandbox completion --next -- \
		"${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)"})
	case $candidates[1] in
	:files) compset -P '--[^=]#='; _files ;;
	:programs) _alternative 'commands:program:_path_commands' 'files:file:_files' ;;
	*) candidates=("${(@)candidates/$'\t'/:}"); _describe sandbox candidates ;;
	esac
}

if [[ $funcstack[1] == _sandbox ]]; then
	_sandbox "$@"
else
	compdef _sandbox sandbox
fi
