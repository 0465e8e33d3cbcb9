# For the jobs that run on another Python than the machine's. They need micromamba.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bin=$work/venv/bin

# install_for VERSION [OPTIONS OF UV]: puts the checkout and its `test` extra into $bin's venv.
install_for() {
  micromamba create -q -y -p "$work/python" --override-channels -c conda-forge "python=$1"
  "$work/python/bin/python" -m pip install -q --root-user-action=ignore uv
  "$work/python/bin/python" -m venv "$work/venv"
  "$work/python/bin/uv" pip install -q --python "$bin/python" --compile-bytecode "${@:2}" -e ".[test]"
  "$bin/python" --version
  "$bin/pip" list --format=freeze | grep -E '^(litellm|openai|pydantic|pytest)=='
}
