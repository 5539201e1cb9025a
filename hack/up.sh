#!/usr/bin/env bash
# Usage: up.sh LAB PORT [ATOLL]
# Starts a lab of one controller and one worker, deploys the sample and fetches its page.
set -euo pipefail
cd "$(dirname "$0")/.."

lab=$1 port=$2
# The port that examples/web.yaml opens on the worker.
node_port=30080
export KUBECONFIG=$PWD/.build/$lab.kubeconfig KUBECACHEDIR=$PWD/.build/kubectl-cache

atoll=${3:-bin/atoll}
atoll_lab() { hack/as-root.sh "$atoll" lab "$1" --name "$lab" "${@:2}"; }

# Prints the page's body. Bash speaks TCP itself, so curl is not needed.
fetch_page() {
	local response
	# shellcheck disable=SC2016 # $1 is the inner shell's.
	response=$(timeout 3 bash -c 'exec 3<>"/dev/tcp/127.0.0.1/$1" && printf "GET / HTTP/1.0\r\n\r\n" >&3 && cat <&3' \
		fetch "$port" 2>/dev/null) || return
	[[ $response == HTTP/1.?\ 200*atoll* ]] && echo "${response#*$'\r\n\r\n'}"
}

fail() {
	echo "$1 The lab is still there to look into; \"make down LAB=$lab\" removes it." >&2
	"$atoll" kubectl get nodes,pods,events --request-timeout=10s >&2
	exit 1
}

atoll_lab up --controllers 1 --workers 1 --publish "$port:$node_port"
atoll_lab load .build/images/nginx.tar
rm -f "$KUBECONFIG"
(umask 077 && : >"$KUBECONFIG")
atoll_lab kubeconfig >"$KUBECONFIG"

"$atoll" kubectl apply -f examples/web.yaml
"$atoll" kubectl rollout status deployment/web --timeout=3m || fail "The sample did not start."

deadline=$((SECONDS + 60))
until page=$(fetch_page); do
	((SECONDS < deadline)) || fail "The sample runs, but http://127.0.0.1:$port/ did not answer within a minute."
	sleep 0.5
done

cat <<EOF

http://127.0.0.1:$port/ says:

$page

Use the cluster:
  export KUBECONFIG=$(printf %q "$KUBECONFIG")
  bin/atoll kubectl get pods

Remove it:
  make down LAB=$lab
EOF
