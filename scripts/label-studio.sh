#!/bin/sh
# Start Label Studio on loopback with its analytics and version check off: label-studio.sh DATA_DIR PORT [OPTION...]
set -eu
mkdir -p "$1"
data=$(cd "$1" && pwd) port=$2
shift 2
export COLLECT_ANALYTICS=false LATEST_VERSION_CHECK=false SENTRY_DSN= FRONTEND_SENTRY_DSN= FEATURE_FLAGS_OFFLINE=true
export LABEL_STUDIO_BASE_DATA_DIR="$data"
exec "$(dirname "$0")/../.venv-label-studio/bin/label-studio" start --no-browser --internal-host 127.0.0.1 --port "$port" "$@"
