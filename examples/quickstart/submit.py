"""Start `stepwell serve` in this folder, then run this."""

from stepwell import Client

with Client("http://127.0.0.1:8787") as client:
    thread = client.threads.create()
    files = client.threads.workspace(thread.id)
    files.write("a.txt", "to be or not to be")
    files.write("b.txt", "that is the question")
    print(client.run("count_all", {"sources": ["a.txt", "b.txt"]}, thread_id=thread.id))
    print(files.read("counts/b.txt").text)
