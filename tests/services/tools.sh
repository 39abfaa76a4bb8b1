# Sourced at the project's root. Installs servers and other makers' programs below target/, and puts
# them on PATH. It needs Python 3.11 or later, npm, and micromamba, mamba or conda.
tools="$(realpath -m "${CARGO_TARGET_DIR:-target}/services")"
conda="$(command -v micromamba mamba conda | head -n 1)" || true
[ -n "$conda" ] || { echo "Install micromamba: the servers come from conda-forge." >&2; exit 1; }

wanted="$(cat tests/services/tools.sh tests/services/requirements.txt | cksum)"
if [ "$(cat "$tools/installed" 2>/dev/null)" != "$wanted" ]; then
  rm -rf "$tools"
  "$conda" create --yes --quiet --prefix "$tools/conda" --channel conda-forge \
    minio-server mosquitto=2.0.20 postgresql=15 rabbitmq-server=4 wrk
  npm install --silent --prefix "$tools/npm" azurite@3 sparkplug-payload@1
  python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install --quiet --requirement tests/services/requirements.txt
  echo "$wanted" >"$tools/installed"
fi
export PATH="$tools/python/bin:$tools/npm/node_modules/.bin:$PATH:$tools/conda/bin:$tools/conda/sbin"
export NODE_PATH="$tools/npm/node_modules"
