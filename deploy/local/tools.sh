# shellcheck shell=bash
# Functions that install tools in $HERDBOOK_TEST_TOOLS, by default ~/.cache/herdbook-tests.
# Sourced by deploy/local-cluster and tests/run.

tools_directory=$(realpath -m "${HERDBOOK_TEST_TOOLS:-$HOME/.cache/herdbook-tests}")
local_directory=$(realpath "$(dirname "${BASH_SOURCE[0]}")")

print_message() { echo "$0: $*" >&2; }

exit_with_error() {
  print_message "$@"
  exit 1
}

# is_installed DIRECTORY STAMP: succeeds if DIRECTORY was completely installed from the inputs that STAMP identifies.
is_installed() { [[ -f $1/installed && $(<"$1/installed") == "$2" ]]; }

# begin_installation DIRECTORY: deletes an earlier installation, but never a directory that this script did not create.
begin_installation() {
  if [[ -e $1 && ! -f $1/installed && ! -f $1.installing ]]; then
    exit_with_error "$1 was not created by this script; move it, or set HERDBOOK_TEST_TOOLS to another directory"
  fi
  mkdir -p "$tools_directory"
  touch "$1.installing"
  rm -rf --one-file-system "$1"
}

# finish_installation DIRECTORY STAMP
finish_installation() {
  echo "$2" >"$1/installed"
  rm -f "$1.installing"
}

# install_conda_packages NAME PACKAGE...: installs conda-forge packages in $tools_directory/NAME.
install_conda_packages() {
  local prefix=$tools_directory/$1
  shift
  is_installed "$prefix" "$*" && return
  command -v micromamba >/dev/null || exit_with_error "install micromamba, which is needed to fetch $*"
  begin_installation "$prefix"
  print_message "installing $* in $prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
  finish_installation "$prefix" "$*"
}

# install_debian_packages PACKAGE[/RELEASE]...: installs Debian packages, unless all are installed.
install_debian_packages() {
  dpkg --status "${@%/*}" &>/dev/null && return
  ((EUID == 0)) || exit_with_error "install the Debian packages $*, or run this as root"
  print_message "installing the Debian packages ${*%/*}"
  apt-get update --quiet
  DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-remove --no-install-recommends "$@"
}

install_kubernetes() { install_conda_packages kubernetes kubernetes-server=1.34 kubernetes-client=1.34 etcd=3.4; }

install_helm() { install_conda_packages helm kubernetes-helm=4.2; }

get_debian_codename() { sed -n 's/^VERSION_CODENAME=//p' /etc/os-release; }

# Prints the mirror that apt uses for the release $1, or nothing.
# shellcheck disable=SC2016 # apt expands $(REPO_URI).
get_debian_mirror() { apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $1" | sed -n 1p; }

# Prints the version of the Debian package $1, or nothing if it is not installed.
# shellcheck disable=SC2016 # dpkg-query expands the variables.
get_installed_version() {
  { dpkg-query --show --showformat='${db:Status-Status} ${Version}\n' "$1" 2>/dev/null || true; } |
    sed -n 's/^installed //p'
}

# The packages enable and start the system's libvirtd, which neither the tests nor the local cluster use.
disable_libvirt_units() {
  [[ -d /run/systemd/system ]] || return 0
  dpkg --listfiles libvirt-daemon{,-common,-log} | sed -nE 's#.*/systemd/system/([^/]+\.(service|socket))$#\1#p' |
    xargs systemctl disable --now
}

# Installs libvirt and QEMU. On Debian 12 they come from the backports (libvirt 11, QEMU 10), through a temporary
# source list, so /etc/apt is not modified.
install_libvirt() (
  packages=(
    libvirt0 libvirt-{common,clients,daemon,daemon-common,daemon-log}
    libvirt-daemon-driver-{qemu,storage,network,secret} qemu-system-{x86,common,data} qemu-utils seabios
  )
  dpkg --status "${packages[@]}" &>/dev/null && return
  previous_daemon_version=$(get_installed_version libvirt-daemon)
  if [[ $(get_debian_codename) == bookworm ]]; then
    for package in libvirt-daemon qemu-system-x86; do
      version=$(get_installed_version "$package")
      if [[ -n $version && $version != *bpo* ]]; then
        exit_with_error "$package $version is installed, and is not replaced automatically;" \
          "install these packages from bookworm-backports yourself: ${packages[*]}"
      fi
    done
    # Each package names the release, because --target-release would also take systemd and udev from the backports.
    packages=("${packages[@]/%//bookworm-backports}")
    if [[ -z $(get_debian_mirror bookworm-backports) ]]; then
      apt_directory=$(mktemp --directory)
      trap 'rm -rf "$apt_directory"' EXIT
      chmod 755 "$apt_directory"
      mkdir -p "$apt_directory/lists/partial"
      [[ ! -f /etc/apt/sources.list ]] || cp /etc/apt/sources.list "$apt_directory"
      printf '\ndeb %s bookworm-backports main\n' "$(get_debian_mirror bookworm)" >>"$apt_directory/sources.list"
      printf 'Dir::Etc::sourcelist "%s/sources.list";\nDir::State::lists "%s/lists";\n' "$apt_directory"{,} \
        >"$apt_directory/apt.conf"
      export APT_CONFIG=$apt_directory/apt.conf
    fi
  fi
  install_debian_packages "${packages[@]}"
  [[ -n $previous_daemon_version ]] || disable_libvirt_units
)

# Prints why this machine cannot run the local cluster, or nothing if it can.
get_unsupported_reason() {
  if ((EUID != 0)); then
    echo "the local cluster requires root"
  elif [[ $(uname --machine) != x86_64 ]]; then
    echo "the local cluster requires x86-64"
  elif [[ ! -c /dev/net/tun ]]; then
    echo "the local cluster requires /dev/net/tun"
  elif ! unshare --net --mount --pid --fork --mount-proc true 2>/dev/null; then
    echo "the local cluster requires permission to create network, mount and PID namespaces"
  fi
}

# Builds $tools_directory/guest/node.qcow2, unless it was built from the current scripts and Kubernetes packages.
install_guest_image() {
  local prefix=$tools_directory/guest stamp mirror
  stamp=$(cat "$local_directory"/{build-guest-image,../oci-archive} "$tools_directory/kubernetes/installed" | sha256sum)
  is_installed "$prefix" "$stamp" && return
  install_debian_packages mmdebstrap e2fsprogs fdisk xz-utils
  mirror=$(get_debian_mirror "$(get_debian_codename)")
  [[ -n $mirror ]] || exit_with_error "apt has no Debian mirror to build the guest image from"
  begin_installation "$prefix"
  print_message "building the guest image in $prefix, which takes one or two minutes"
  mkdir -p "$prefix"
  "$local_directory/build-guest-image" "$prefix/node.qcow2" "$tools_directory/kubernetes/bin" "$mirror"
  finish_installation "$prefix" "$stamp"
}

install_local_cluster_tools() {
  install_kubernetes
  install_helm
  install_libvirt
  install_debian_packages dnsmasq-base iproute2 openssl procps socat
  install_guest_image
}
