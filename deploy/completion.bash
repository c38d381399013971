# Bash completion for belay and belayd. Commands and options come from their own help, so it is never out of date.
# shellcheck shell=bash

_belay_offer() {
    local line
    while IFS= read -r line; do
        [[ $line == "$1"* ]] && COMPREPLY+=("$line")
    done
}

_belay_options() {
    "$@" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]*' | sort -u
}

_belay() {
    local program=$1 word=$2 before=$3 command=${COMP_WORDS[1]}
    COMPREPLY=()
    if [[ $program == *belayd ]]; then
        [[ $word != -* ]] || _belay_offer "$word" < <(_belay_options "$program")
    elif ((COMP_CWORD == 1)); then
        _belay_offer "$word" < <("$program" --help | sed -nE 's/^  ([a-z]+) .*/\1/p')
    elif [[ $before == --driver ]]; then
        _belay_offer "$word" < <(printf '%s\n' tcp verbs)
    elif [[ $before == --bind-to ]]; then
        _belay_offer "$word" < <(printf '%s\n' none hwthread core l3cache numa socket)
    elif [[ $before == --recovery ]]; then
        _belay_offer "$word" < <(printf '%s\n' none restart replay)
    elif [[ $word == -* ]]; then
        _belay_offer "$word" < <(_belay_options "$program" "$command")
    elif [[ $command =~ ^(checkpoint|attach|wait|cancel|migrate|status|top|dump|list|verify)$ ]]; then
        # Any user may have chosen a name, so it is never expanded; -o filenames has readline quote it.
        _belay_offer "$word" < <("$program" status 2>/dev/null | sed -nE 's/^job ([^/]*): [0-9]+ ranks, .*/\1/p')
    fi
}

complete -o default -o filenames -F _belay belay belayd
