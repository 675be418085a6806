# A wheel and a git URL each install, and work from another folder.
make .venv/.installed-lint
uv="$PWD/.venv/bin/uv"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$uv" build --quiet --wheel --python .venv/bin/python --out-dir "$work/dist"
# A repository of its own, because CI may hand over the files without their history.
git init --quiet "$work/repository"
git --git-dir "$work/repository/.git" --work-tree . add .
git -C "$work/repository" -c user.name=ci -c user.email=ci@localhost commit --quiet --message ci

for source in "$work"/dist/*.whl "git+file://$work/repository"; do
  home=$(mktemp -d -p "$work")
  "$uv" venv --quiet --python .venv/bin/python "$home/venv"
  "$uv" pip install --quiet --python "$home/venv" "$source"
  mkdir "$home/مشروع جديد"
  (
    cd "$home/مشروع جديد"
    PATH="$home/venv/bin:$PATH"
    ragci +experiment=chunking | tail -n 8
    ragci init > /dev/null
    ragci baseline > /dev/null
    ragci gate 'report=[markdown,junit,html]' > /dev/null
    code=0
    ragci gate adapter.index.chunk_size=20 > /dev/null || code=$?
    test "$code" = 1
  )
done

python="$PWD/.venv/bin/python"
cd "$work"
"$uv" tool run --quiet --python "$python" \
  --from "git+file://$work/repository" ragci demo | grep "Exit code 1"
