# shellcheck shell=bash
# Installs pinned tools under target/. Sourced from the repository's root by tests/run, benches/run and .ci/run.

LAST_RELEASE=7ad00e7
MINIO_VERSION=2025.01.20.14.49.07
OPA_VERSION=1.17.0
INFRA_TOOLS=(kubernetes-helm==4.2.0 opentofu==1.11.5 docker-compose==5.5.1)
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
        echo "Installing $file into ${VENV#"$PWD"/}"
        "$VENV/bin/pip" install --quiet --disable-pip-version-check --no-deps --requirement "$file" || return
        cp "$file" "$installed"
    done
}

# install_conda PREFIX PACKAGE...: makes sure that PREFIX holds these packages from conda-forge.
install_conda() {
    local prefix=$1 installer
    shift
    for installer in micromamba mamba conda; do
        if [ ! -d "$prefix/bin" ] && command -v "$installer" >/dev/null; then
            echo "Installing $* into target/ with $installer"
            rm -rf "$prefix"
            CONDA_PKGS_DIRS=$PWD/target/conda-packages "$installer" create --yes --quiet --prefix "$prefix" \
                --override-channels --channel conda-forge "$@" || rm -rf "$prefix"
        fi
    done
    [ -d "$prefix/bin" ]
}

# Makes sure that `minio` is on PATH, from conda-forge if it is not there already.
install_minio() {
    command -v minio >/dev/null && return
    local prefix=$PWD/target/minio-$MINIO_VERSION
    install_conda "$prefix" "minio-server==$MINIO_VERSION" && PATH=$PATH:$prefix/bin
}

# The same for `opa`, the Open Policy Agent.
install_opa() {
    command -v opa >/dev/null && return
    local prefix=$PWD/target/opa-$OPA_VERSION
    install_conda "$prefix" "opa==$OPA_VERSION" && PATH=$PATH:$prefix/bin
}

# Puts the pinned `helm`, `tofu` and `docker-compose` first on PATH. They check what is in infra/.
install_infra_tools() {
    local prefix
    prefix=$PWD/target/infra-tools-$(cksum <<<"${INFRA_TOOLS[*]}" | cut -d' ' -f1)
    install_conda "$prefix" "${INFRA_TOOLS[@]}" && PATH=$prefix/bin:$PATH
}

# Makes sure that `prometheus` and `promtool` are on PATH. conda-forge has no promtool, so this takes the release that
# Debian pins. The package is only unpacked, since installing it would start a server.
install_prometheus() {
    command -v prometheus >/dev/null && command -v promtool >/dev/null && return
    local prefix=$PWD/target/prometheus package
    if [ ! -x "$prefix/usr/bin/promtool" ]; then
        command -v apt-get >/dev/null || return
        echo "Unpacking Debian's Prometheus into target/"
        rm -rf "$prefix"
        mkdir -p "$prefix"
        # From Debian 13 on, promtool is a package of its own.
        for package in prometheus promtool; do
            [ -x "$prefix/usr/bin/promtool" ] && break
            (cd "$prefix" && apt-get download -qq -o APT::Sandbox::User=root "$package" && dpkg-deb -x "$package"_*.deb .) || return
        done
    fi
    PATH=$PATH:$prefix/usr/bin
}

# Builds the last release from git, and names its binary in SAKIA_LAST_RELEASE. The test of upgrades runs it.
install_last_release() {
    local home=$PWD/target/release-$LAST_RELEASE
    if [ ! -x "$home/sakia" ]; then
        echo "Building the release $LAST_RELEASE in target/"
        rm -rf "$home/source"
        git clone --quiet --shared --no-checkout . "$home/source" &&
            git -C "$home/source" checkout --quiet --detach "$LAST_RELEASE" &&
            (cd "$home/source" && CARGO_TARGET_DIR=$home/build cargo build --locked --bin sakia) &&
            mv "$home/build/debug/sakia" "$home/sakia" || return
        rm -rf "$home/source" "$home/build"
    fi
    export SAKIA_LAST_RELEASE=$home/sakia
}
