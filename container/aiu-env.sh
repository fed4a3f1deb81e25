# shellcheck shell=bash
# Prepares a shell for the card. It is also BASH_ENV, because some templates start vLLM from bash, past the entrypoint.

# IBM Z gives a container a virtual function, and the other machines a whole card.
_spyre_name_device() {
  local device=${FLEX_DEVICE//[[:space:]]/} usual=PF
  [ "$(uname -m)" != s390x ] || usual=VF
  device=${device:-$usual}
  export FLEX_DEVICE=${device^^}
}

# Under podman a container sees all of the host's cards, and AIU_PCIE_IDS says which are its own.
# The runtime's documented variables are those that a cluster's device plugin sets.
_spyre_name_cards() {
  local cards rank
  [ -z "$PCIDEVICE_IBM_COM_AIU_PF$AIU_WORLD_RANK_0" ] || return
  read -rd '' -a cards <<<"${AIU_PCIE_IDS//[,\"\'$'\r']/ }"
  for rank in "${!cards[@]}"; do
    export "AIU_WORLD_RANK_$rank=${cards[rank],,}"
    export PCIDEVICE_IBM_COM_AIU_PF+=${PCIDEVICE_IBM_COM_AIU_PF:+,}${cards[rank],,}
  done
}

# The values in senlib.json are IBM's, from its x86 image. They turn DOOM mode off, and a virtual function needs it on.
_spyre_write_senlib() {
  local own=$HOME/.senlib.json
  [ "$(uname -m)" = x86_64 ] && [ "$FLEX_DEVICE" = PF ] || return
  [ ! -e "$own" ] && [ ! -L "$own" ] || return
  # A file in HOME outranks these, so it must not undo what they say.
  grep -qsiE '"(doom|enable_riscv)"' "$SENLIB_DEVEL_CONFIG_FILE" "$AIU_AUTOGEN_SENLIB_CONFIG_FILE" \
    /etc/aiu/senlib_config.json /etc/ibm/spyre/senlib_config.json && return
  cp /opt/vllm/share/senlib.json "$own"
}

# A sourced script would see the server's arguments as its own; inside a function it sees none.
_spyre_prepare() {
  # IBM's script is written for login shells: it reads unset variables, and may end in a failure that does no harm.
  local -
  set +eu
  _spyre_name_device
  _spyre_name_cards
  # shellcheck source=/dev/null
  source /etc/profile.d/ibm-aiu-setup.sh
  _spyre_write_senlib
  export PATH=/opt/vllm/bin:$PATH
}

if [ -z "${_SPYRE_SHELL_READY:-}" ]; then
  # IBM's script may start shells of its own, which would read this file again.
  export _SPYRE_SHELL_READY=1
  _spyre_prepare
fi
