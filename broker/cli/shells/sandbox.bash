# shellcheck shell=bash
# Completion of `sandbox` for bash. The program itself names the candidates.
_sandbox() {
	local line=${COMP_LINE:0:COMP_POINT} words=() word i
	# bash also splits at = : and @, so join what no space divides.
	for ((i = 0; i <= COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		((i < COMP_CWORD)) || word=${line#"${line%%[![:space:]]*}"}
		if [[ $i == 0 || $line == [[:space:]]* ]]; then
			words+=("$word")
		else
			words[-1]+=$word
		fi
		line=${line#*"$word"}
	done

	local kept=${words[-1]%"$2"} candidate
	COMPREPLY=()
	while IFS=$'\t' read -r candidate _; do
		case $candidate in
		:files) compopt -o default ;;
		:programs) mapfile -t COMPREPLY < <(compgen -c -- "$2") && compopt -o default ;;
		*) COMPREPLY+=("${candidate#"$kept"}") ;;
		esac
	done < <(command sandbox completion --next -- "${words[@]:1}" 2>/dev/null)
}
complete -F _sandbox sandbox
