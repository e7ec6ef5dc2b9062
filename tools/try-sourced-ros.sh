#!/usr/bin/env bash
# Tries ./run's other route: a sourced ROS on Jazzy's own Python 3.12 and NumPy 1.26. The ROS wheels
# play the installed ROS. It takes about ten minutes, so CI leaves it out. Arguments go to pytest.
set -e
root=$(cd "$(dirname "$0")/.." && pwd)
fake="$root/.ros/wheels-as-jazzy"
mkdir -p "$fake/tools"
cp "$root/tools/conda-pypi-map.json" "$fake/tools/"
{
  sed -n '/^\[workspace\]/,/^\[dependencies\]/p' "$root/pixi.toml"
  printf '%s\n' 'python = "3.12.*"' 'numpy = "1.26.*"' 'pip = "*"' 'pytorch-cpu = "*"' 'cmake = "3.*"' \
    'libegl = "*"' 'libgl = "*"' 'libusb = "*"' '[pypi-dependencies]'
  grep '^ros-jazzy-' "$root/pixi.toml"
} > "$fake/pixi.toml"
"$(command -v pixi || echo "$root/.tools/pixi/bin/pixi")" install --manifest-path "$fake/pixi.toml" \
  --tls-root-certs system

# What sourcing a ROS does.
ros="$fake/.pixi/envs/default"
unset POLYDEX_ENVIRONMENT PYTHONPATH
export ROS_DISTRO=jazzy-wheels AMENT_PREFIX_PATH="$ros" CMAKE_PREFIX_PATH="$ros" PATH="$ros/bin:$PATH"
export _ROS_WHEELS_BOOTSTRAP_COMPLETE=1
LD_LIBRARY_PATH=$(printf '%s:' "$ros"/lib/python3.12/site-packages/ros_*.libs)"$ros/lib"
export LD_LIBRARY_PATH

"$root/run" python -c 'import sys, numpy; assert (sys.version[:4], numpy.__version__[:4]) == ("3.12", "1.26")'
"$root/run" polydex up --batches 1
cd "$root" && exec ./run pytest "$@"
