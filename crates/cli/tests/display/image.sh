#!/bin/sh
# Writes the root of an image to standard output: busybox, and this machine's own browser and X programs.
set -eu
root=$1
programs="/usr/lib/chromium/chromium /usr/bin/Xvfb /usr/bin/xkbcomp /usr/bin/matchbox-window-manager /usr/bin/xterm
    /usr/bin/xdpyinfo $(find /usr/lib -name libsoftokn3.so -o -name libfreeblpriv3.so -o -name libnssckbi.so -o -name libgtk-3.so.0)"
mkdir -p "$root"/usr/bin "$root"/usr/lib64 "$root"/etc "$root"/tmp
for folder in bin lib lib64; do ln -s "usr/$folder" "$root/$folder"; done
cp /bin/busybox "$root/usr/bin/"
for name in $(busybox --list); do [ "$name" = busybox ] || ln -s busybox "$root/usr/bin/$name"; done
echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
# shellcheck disable=SC2086 # No name has a space.
libraries=$(ldd $programs | grep -o '\s/\S*' | sed 's,^\s/\(usr/\)\?,/usr/,' | sort -u)
# shellcheck disable=SC2046,SC2086
cp --dereference --recursive --parents --target-directory "$root" $(echo $programs $libraries \
    /usr/lib/chromium/*.pak /usr/lib/chromium/*.bin /usr/lib/chromium/*.dat /usr/lib/chromium/*.so /usr/lib/chromium/*.json \
    /usr/lib/chromium/libvulkan.so.1 /usr/lib/chromium/locales /usr/lib/chromium/chrome_crashpad_handler /usr/lib/locale/C.utf8 \
    /etc/fonts /usr/share/fonts/truetype/dejavu /usr/share/X11/xkb /usr/share/X11/locale /usr/share/themes/Default /usr/share/glib-2.0/schemas |
    tr ' ' '\n' | sort -u)
tar --create --owner=0 --group=0 -C "$root" .
