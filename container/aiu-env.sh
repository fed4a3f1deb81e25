# shellcheck shell=bash
# Prepares a shell for the card. It is also BASH_ENV, because llm-d runs `vllm serve` from bash, past the entrypoint.
if [ -z "${_SPYRE_SHELL_READY:-}" ]; then
  # IBM's script may start shells of its own, which would read this file again.
  export _SPYRE_SHELL_READY=1
  # The runtime reads this from HOME, which is an empty volume in a pod.
  [ -e "$HOME/.senlib.json" ] || cp /opt/vllm/share/senlib.json "$HOME/.senlib.json"
  # A sourced script would see the server's arguments as its own; inside a function it sees none.
  # shellcheck source=/dev/null
  _spyre_setup() { source /etc/profile.d/ibm-aiu-setup.sh; }
  _spyre_setup
  export PATH=/opt/vllm/bin:$PATH
fi
