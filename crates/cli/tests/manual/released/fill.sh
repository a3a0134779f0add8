# Fills /mnt with a home, a project and a state folder that has one of each thing that sandtree stores.
cd /mnt
mkdir -p home/.claude project/old image/etc
printf '[user]\nname = Test User\nemail = test@example.com\n' >home/.gitconfig
echo '{"theme": "dark"}' >home/.claude/settings.json
echo image >image/etc/name
cd project
printf '1\n2\n3\n4\n5\n' >lines
echo gone | tee gone old/file >.env
printf 'hide = [".env"]\nallow_host = ["example.com"]\n' >sandtree.toml
git init -q -b main && git add lines gone old sandtree.toml && git commit -qm first
sandtree trust

sandtree run -- sh -c 'echo landed >landed'
sandtree merge --rm
sandtree create main --shared --label team=a
sandtree exec main -c 'sed -i s/1/one/ lines; rm -r gone old; mkdir old; echo new >old/new; ln -s lines link; git commit -qm inside lines'
sandtree exec main -c 'export CARRIED=yes; echo home >~/note; echo shared >/shared/note; echo "# Notes" >$SANDTREE_ARTIFACTS/notes.md'
sandtree wait main "$(sandtree exec main --background -- echo from the background)"
sandtree policy allow main example.org
sandtree fork main child
sandtree exec child -c 'sed -i s/5/five/ lines'
sandtree exec child -c 'echo mistake >lines'
sandtree artifacts main
sandtree stop main
sandtree run --name copy --copying always -- sh -c 'echo copied >copied; rm gone'
echo '[{"name": "task", "command": "echo task | tee task"}]' | sandtree batch - --name batch
sandtree run --name inside --no-project -- sh -c 'echo nowhere >nowhere'
sandtree image pull ../image
sandtree wire claude
sandtree token create app >/dev/null
