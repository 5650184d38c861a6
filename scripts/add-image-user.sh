#!/usr/bin/env bash
# Adds the user that both images run as, and the folder where it keeps models.
set -euo pipefail

groupadd --gid 10001 strictserve
useradd --uid 10001 --gid 10001 --create-home --no-log-init strictserve
# The group may write too: a pod with added capabilities runs as root in this group, and cannot override permissions.
install --directory --owner 10001 --group 10001 --mode 775 /cache /home/strictserve
