import os
import random
import subprocess

from stepwell.cli.transfer.ignores import Ignores
from stepwell.cli.transfer.pull import Pull
from stepwell.cli.transfer.push import Push

MIB = 2**20


def lay(folder, files):
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


def held(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def quietly(done, total):
    assert done <= total


def pull(files, folder, force, progress=quietly, **options):
    return Pull(files, folder / "db", progress, force=force, **options).run(folder)


def test_a_folder_survives_and_a_second_push_writes_nothing(sh, client, name, tmp_path):
    kept = {
        ".gitignore": b"\xef\xbb\xbf*.log\r\nbuild/\r\n",
        "sub/.gitignore": b"!kept.log\n",
        "sub/kept.log": b"",
        "Makefile": b"all:\r\n\ttrue",
        "bom and \u00e9.txt": b"\xef\xbb\xbfa\r\nb\rc",
        "latin.txt": b"caf\xe9",
        "deep/er/image.png": bytes(range(256)),
    }
    dropped = dict.fromkeys(["a.log", "build/a", ".git/HEAD", "sub/.stepwell/a"], b"x")
    source = lay(tmp_path / "source", kept | dropped)
    (source / "link").symlink_to("Makefile")
    os.mkfifo(source / "pipe")

    first = sh.json("push", source, "--thread", name)
    assert first["written"] == sorted(kept)
    assert {each["path"]: each["reason"] for each in first["leftOut"]} == {
        ".git/": "never pushed",
        "sub/.stepwell/": "never pushed",
        "a.log": "named by .gitignore",
        "build/": "named by .gitignore",
        "link": "a link",
        "pipe": "not a regular file",
    }
    assert b"0 written, 7 unchanged" in sh("push", source, "--thread", name).stderr
    assert len(list(client.runs.list(thread_id=name))) == 1
    assert client.threads.workspace(name).read("Makefile").text == "all:\r\n\ttrue"

    sh("pull", tmp_path / "copy", "--thread", name)
    assert held(tmp_path / "copy") == kept
    (tmp_path / "copy/Makefile").write_bytes(b"mine")
    assert (
        b"Makefile\tthe local" in sh("pull", tmp_path / "copy", "--thread", name, status=1).stdout
    )
    assert (tmp_path / "copy/Makefile").read_bytes() == b"mine"


def test_push_takes_as_many_steps_as_the_limits_need(client, name, tmp_path):
    fitting = {f"{n}.txt": b"%d" % n for n in range(1001)}
    fitting |= {f"{n}.bin": bytes([n]) * MIB for n in range(13)}
    fitting |= {"big": "é\n".encode() * MIB, "bigger": bytes(4 * MIB), "huge": bytes(8 * MIB + 1)}
    unfit = dict.fromkeys(["a\\b", "a\nb", "\udcff"], b"")
    source = lay(tmp_path / "source", fitting | unfit)
    done = Push(client, name, tmp_path / "db", quietly).run(source)
    assert {each.path for each in done.left_out if each.failed} == set(unfit)
    assert done.written == sorted(fitting)
    assert client.threads.workspace(name).read("big").text == "é\n" * MIB
    pull(client.threads.workspace(name), tmp_path / "copy", False, quietly)
    assert held(tmp_path / "copy") == fitting


def test_pull_follows_no_link(client, name, tmp_path):
    files = client.threads.workspace(client.threads.create(name).id)
    for path in ("through/a", "soft", "hard", ".git/hooks/pre-commit"):
        files.write(path, "theirs")
    outside, folder = lay(tmp_path / "outside", {"a": b"mine"}), tmp_path / "folder"
    folder.mkdir()
    (folder / "through").symlink_to(outside)
    (folder / "soft").symlink_to(outside / "a")
    (folder / "hard").hardlink_to(outside / "a")
    assert pull(files, folder, False, quietly).written == []
    assert pull(files, folder, True, quietly).written == ["hard", "soft"]
    assert held(outside) == {"a": b"mine"}
    assert (folder / "soft").read_bytes() == b"theirs"
    assert not (folder / ".git").exists()


def not_ignored(folder, ignores):
    ignores = ignores.within(folder)
    for path in folder.iterdir():
        if path.name != ".git" and not ignores.excludes(path, path.is_dir()):
            yield from not_ignored(path, ignores) if path.is_dir() else [path]


def test_ignores_agree_with_git(tmp_path):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, env=env, check=True)
    folders = ["", "a/", "b/", "a/a/", "a/b/", "a/b/a/", "b/a/"]
    lay(tmp_path, {folder + file: b"" for folder in folders for file in ("x.o", "y")})
    patterns = "* */ ** a a/ /a b/ a/* a/** a/b a/b/ **/a **/b/ a/**/y *.o /y y [ \\ #y".split()  # noqa: SIM905
    chance = random.Random(1)
    for _ in range(100):
        rules = {}
        for folder in ("", "a/", "a/b/"):
            lines = [chance.choice(["", "!"]) + each for each in chance.sample(patterns, 3)]
            rules[f"{folder}.gitignore"] = "\n".join(lines).encode()
        lay(tmp_path, rules)
        command = ["git", "ls-files", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()
        assert set(not_ignored(tmp_path, Ignores())) == {tmp_path / each for each in listed}, rules


def test_ignores_take_many_stars_and_names_that_are_not_plain(tmp_path):
    rules = b"*a" * 30 + b"*b\ncaf\xe9\n" + "é/\n".encode()
    ignores = Ignores().within(lay(tmp_path, {".gitignore": rules}))
    names = ["a" * 200, "a" * 200 + "b", "caf\udce9", "e\u0301/x"]
    assert ignores.would_exclude(tmp_path, names) == set(names[1:])


def test_a_subfolder_inherits_its_repositorys_rules_unless_they_name_it(tmp_path):
    lay(tmp_path, {".git/HEAD": b"", ".gitignore": b".env\ndist/\n"})
    assert Ignores.above(tmp_path / "src").excludes(tmp_path / "src/.env", is_folder=False)
    assert not Ignores.above(tmp_path / "dist").excludes(tmp_path / "dist/a.js", is_folder=False)
