"""Tasks in their queues: adding them, and all that follows when one moves."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from open_scaffold import InvalidInput
from open_scaffold_board.database import Database
from open_scaffold_board.tasks import Entry, Queue, Task, is_branch, nearest

NO_CLAIM = "runner = NULL, claim = NULL, claimed_at = NULL, agent = NULL"
_ENTRIES = f"SELECT {', '.join(Entry.__struct_fields__)} FROM tasks"
_STOPPED = ("failed", "cancelled")


class Queues:
    def __init__(self, database: Database) -> None:
        self._db = database

    def entries(self, where: str = "TRUE", *values: object) -> list[Entry]:
        rows = self._db(f"{_ENTRIES} WHERE {where} ORDER BY priority, age", *values)
        return [Entry(*row[:7], bool(row[7]), *row[8:]) for row in rows]  # type: ignore[call-arg]

    def find(self, id: str) -> Entry | None:
        return next(iter(self.entries("id = ?", id)), None) if is_branch(id) else None

    def entry(self, id: str) -> Entry:
        if (found := self.find(id)) is None:
            raise InvalidInput(f"There is no task {id!r}.{nearest(id, self._db.column('SELECT id FROM tasks'))}")
        return found

    def task(self, id: str) -> Task:
        return msgspec.json.decode(self._db.column("SELECT task FROM tasks WHERE id = ?", id)[0], type=Task)

    def waits_for(self, id: str) -> list[str]:
        """The blockers that are not done, unknown ones among them."""
        return self._db.column(
            "SELECT blocker FROM blockers LEFT JOIN tasks ON id = blocker "
            "WHERE blockers.task = ? AND queue IS NOT 'done'",
            id,
        )

    def add(self, task: Task, source: str) -> bool:
        """False if it is there already."""
        with self._db.transaction():
            if self.find(task.id) is None:
                self._insert(task, source=source)
                return True
            (first,) = self._db.column("SELECT source FROM tasks WHERE id = ?", task.id)
            if first != source and self.task(task.id).text != task.text:
                raise InvalidInput(
                    f"{source}: the id {task.id!r} belongs to the task from {first or 'a plan'}. Give it another `id:`."
                )
            return False

    def replace(self, task: Task, source: str) -> None:
        """Read a task anew, and begin it again."""
        with self._db.transaction():
            entry = self._own(task.id)
            if entry.queue in ("claimed", "provisional", "done") or entry.escalated or entry.parent:
                state = "part of a plan" if entry.escalated or entry.parent else entry.queue
                raise InvalidInput(f"{source}: task {entry.id} is {state}, so it cannot be replaced. Use another id.")
            task = replace(task, id=entry.id)
            self._db(
                "UPDATE tasks SET title = ?, priority = ?, role = ?, source = ?, task = ?, note = NULL WHERE id = ?",
                *(task.title, task.priority, task.role, source, msgspec.json.encode(task), task.id),
            )
            self._db("DELETE FROM blockers WHERE task = ?", task.id)
            self._block(task.id, task.blocked_by)
            self._revive(entry)

    def set_branch(self, task: Task, branch: str) -> Task:
        task = replace(task, branch=branch)
        self._db("UPDATE tasks SET task = ? WHERE id = ?", msgspec.json.encode(task), task.id)
        return task

    def add_children(self, parent: str | None, tasks: Sequence[Task]) -> list[str]:
        """Add tasks that the board wrote, which block their parent. One whose id is taken gets a number."""
        ids: dict[str, str] = {}
        for task in tasks:
            id, number = task.id, 1
            while self.find(id) or id.lower() in map(str.lower, ids.values()):
                id = f"{task.id}.{(number := number + 1)}"
            ids[task.id] = id
        for task in tasks:
            self._insert(
                replace(task, id=ids[task.id], blocked_by=tuple(map(ids.__getitem__, task.blocked_by))), parent
            )
        if parent is not None:
            self._block(parent, list(ids.values()))
        return list(ids.values())

    def move(self, id: str, queue: Queue, note: str | None = None) -> None:
        """End any claim, and pass on the consequences: to what the task blocked, and to its parent."""
        self._db(
            f"UPDATE tasks SET queue = ?, note = coalesce(?, note), problem = NULL, metrics = NULL, {NO_CLAIM} "
            "WHERE id = ?",
            *(queue, note, id),
        )
        if queue == "done":
            for blocked in self._db.column("SELECT task FROM blockers WHERE blocker = ?", id):
                self.promote(blocked)
        elif queue in _STOPPED:
            for parent in self.entries("id = ? AND queue = 'blocked'", self.entry(id).parent):
                self._end(parent, "failed", f"Its task {id} {'failed' if queue == 'failed' else 'was cancelled'}.")

    def promote(self, id: str) -> None:
        for entry in self.entries("id = ? AND queue = 'blocked' AND NOT followed", id):
            if self.waits_for(id):
                return
            if entry.escalated:
                self._end(entry, "done", "All of its micro-tasks are done.")
            else:
                self.move(id, "incoming")

    def cancel(self, id: str) -> list[str]:
        """Gives the tasks that were cancelled: this one, and what is unfinished of its plan."""
        with self._db.transaction():
            entry = self._own(id)
            if entry.queue == "done":
                raise InvalidInput(f"Task {entry.id} is done, so there is nothing to cancel.")
            if entry.queue == "provisional" and not entry.problem:
                raise InvalidInput(f"Task {entry.id} is being validated, and may be merged already. Try again later.")
            if entry.queue == "cancelled":
                return []
            self._end(entry, "cancelled")
            children = self.entries("parent = ? AND queue NOT IN ('done', 'failed')", entry.id)
            return [entry.id, *(each for child in children for each in self.cancel(child.id))]

    def retry(self, id: str) -> list[str]:
        """Gives the tasks that begin again, with no attempts counted."""
        with self._db.transaction():
            entry = self._own(id)
            children = self.entries("parent = ?", entry.id)
            if entry.queue == "blocked" and len(children) == 1 and children[0].queue == "incoming":
                # Nobody has begun to plan, so the escalation can still be taken back.
                self._db("UPDATE tasks SET parent = NULL WHERE id = ?", children[0].id)
                self._db("DELETE FROM blockers WHERE task = ? AND blocker = ?", entry.id, children[0].id)
                self._db("UPDATE tasks SET escalated = FALSE WHERE id = ?", entry.id)
                self.cancel(children[0].id)
                self._revive(self.entry(entry.id))
                return [entry.id]
            if entry.queue not in _STOPPED:
                raise InvalidInput(f"Task {entry.id} is {entry.queue}. Only a failed or cancelled task can be retried.")
            revived = [*(child for child in children if child.queue in _STOPPED), entry]
            if entry.parent and all(
                other.id == entry.id or other.queue not in _STOPPED
                for other in self.entries("parent = ?", entry.parent)
            ):
                revived.append(self.entry(entry.parent))
            for each in revived:
                self._revive(each)
            return [each.id for each in revived]

    def new_life(self, entry: Entry) -> None:
        if entry.queue not in ("done", *_STOPPED):
            self._tell_session(entry, "cancelled")
        self._db("UPDATE tasks SET life = life + 1 WHERE id = ?", entry.id)

    def endings(self) -> list[tuple[str, int, Queue]]:
        return self._db("SELECT task, life, queue FROM endings")

    def told(self, id: str, life: int) -> None:
        self._db("DELETE FROM endings WHERE task = ? AND life = ?", id, life)

    def _own(self, id: str) -> Entry:
        entry = self.entry(id)
        if self.entries("id = ? AND followed", id):
            raise InvalidInput(f"Task {entry.id} follows its folder while the stage is shadow. Move its file instead.")
        return entry

    def _insert(self, task: Task, parent: str | None = None, source: str | None = None) -> None:
        self._block(task.id, task.blocked_by)
        self._db(
            "INSERT INTO tasks (id, title, queue, priority, role, parent, source, task) VALUES (?,?,?,?,?,?,?,?)",
            *(task.id, task.title, "blocked" if self.waits_for(task.id) else "incoming", task.priority, task.role),
            *(parent, source, msgspec.json.encode(task)),
        )

    def _block(self, id: str, blockers: Sequence[str]) -> None:
        for blocker in blockers:
            self._db("INSERT OR IGNORE INTO blockers VALUES (?, ?)", id, blocker)

    def _revive(self, entry: Entry) -> None:
        self.new_life(entry)
        if not entry.escalated:
            self._db("UPDATE tasks SET attempts = 0 WHERE id = ?", entry.id)
        self.move(entry.id, "blocked", "" if entry.escalated else None)
        self.promote(entry.id)

    def _end(self, entry: Entry, queue: Queue, note: str | None = None) -> None:
        """An end that the task's own session did not decide."""
        self._tell_session(entry, queue)
        self.move(entry.id, queue, note)

    def _tell_session(self, entry: Entry, queue: Queue) -> None:
        self._db("INSERT OR IGNORE INTO endings VALUES (?, ?, ?)", entry.id, entry.life, queue)
