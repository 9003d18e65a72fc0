#!/usr/bin/env bash
# Runs pytest on another Python, from conda-forge: tools/test_python.sh VERSION [pytest's arguments]
#
#   3.13, 3.14t     that Python, with the newest release of each package
#   newest          the last Python among the classifiers of pyproject.toml, likewise
#   free-threaded   the newest Python without the GIL, likewise
#   oldest          the first among the classifiers, with the oldest releases that the file allows
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1-}
claimed=$(sed -n 's/.*"Programming Language :: Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml)
resolution=highest
extras=(--extra test)
case $version in
    oldest)
        python="python=$(head -n 1 <<<"$claimed")"
        resolution=lowest-direct
        # PyTorch is left out: its old releases on PyPI are CUDA builds of gigabytes.
        extras+=(--extra numba --extra dask --extra demo --extra bench)
        ;;
    newest) python="python=$(tail -n 1 <<<"$claimed")" ;;
    free-threaded) python=python-freethreading ;;
    3.*[0-9]t) python="python-freethreading=${version%t}" ;;
    3.*[0-9]) python="python=$version" ;;
    *)
        echo "VERSION must be like 3.13 or 3.14t, or be oldest, newest or free-threaded" >&2
        exit 2
        ;;
esac
shift

home=$PWD/build/python-$version
[[ -x $home/$python/bin/uv ]] ||
    micromamba create --yes --quiet --prefix "$home/$python" --override-channels \
        --channel conda-forge "$python" uv

# In a copy of the tree, so that this interpreter's build does not replace the usual one.
rm -rf "$home/tree" && mkdir "$home/tree"
git ls-files -z --cached --others --exclude-standard |
    tar --null --ignore-failed-read -cf - -T - | tar -xf - -C "$home/tree"
cd "$home/tree"

uv=$home/$python/bin/uv
unset PYTHONPATH PYTHONDONTWRITEBYTECODE # uv leaves it to each module's first import
"$uv" venv --quiet --python "$home/$python/bin/python" .venv
export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH
python -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' >build.txt
"$uv" pip install --upgrade --only-binary :all: --resolution "$resolution" "${extras[@]}" \
    --requirements pyproject.toml --requirements build.txt
"$uv" pip install --quiet --no-deps --no-build-isolation --editable .

python -VV
if [[ $python == *freethreading* ]]; then
    python -c 'import sys, weavepy; assert not sys._is_gil_enabled()'
fi
exec python -m pytest "$@"
