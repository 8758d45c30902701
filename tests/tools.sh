# shellcheck shell=bash
# Installs pinned tools under target/. Sourced from the repository's root by tests/run, benches/run and .ci/run.

MINIO_VERSION=2025.01.20.14.49.07
VENV=$PWD/target/venv

has_python() {
    python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

# install_python FILE...: makes sure that $VENV has what each requirements file pins.
install_python() {
    local file installed
    for file in "$@"; do
        installed=$VENV/installed-${file//\//-}
        [ -x "$VENV/bin/python" ] && cmp -s "$file" "$installed" && continue
        has_python || return
        [ -x "$VENV/bin/python" ] && [ -x "$VENV/bin/pip" ] || python3 -m venv --clear "$VENV" || return
        echo "Installing $file into target/venv"
        "$VENV/bin/pip" install --quiet --disable-pip-version-check --no-deps --requirement "$file" || return
        cp "$file" "$installed"
    done
}

# Makes sure that `minio` is on PATH, from conda-forge if it is not there already.
install_minio() {
    command -v minio >/dev/null && return
    local prefix=$PWD/target/minio-$MINIO_VERSION installer
    for installer in micromamba mamba conda; do
        if [ ! -x "$prefix/bin/minio" ] && command -v "$installer" >/dev/null; then
            echo "Installing MinIO $MINIO_VERSION into target/ with $installer"
            rm -rf "$prefix"
            CONDA_PKGS_DIRS=$PWD/target/conda-packages "$installer" create --yes --quiet --prefix "$prefix" \
                --override-channels --channel conda-forge "minio-server==$MINIO_VERSION" || rm -rf "$prefix"
        fi
    done
    [ -x "$prefix/bin/minio" ] && PATH=$PATH:$prefix/bin
}
