"""The five diagnostic tasks, and the groups of people that they are broken down by."""

from collections.abc import Iterable, Sequence

from hippofed_model.visit import CLASSES, Visit, compatible

TASKS = {
    "three_way": ("CN", "MCI", "Dementia"),
    "cn_vs_impaired": ("CN", "Impaired"),
    "cn_vs_mci": ("CN", "MCI"),
    "cn_vs_dementia": ("CN", "Dementia"),
    "mci_vs_dementia": ("MCI", "Dementia"),
}
ALL = "all"
BREAKDOWNS = {
    ALL: (ALL,),
    "sex": ("female", "male", "sex_unknown"),
    "age": ("under_70", "70_to_79", "80_and_over", "age_unknown"),
}
"""Each divides the visits into groups. The unknown ones are counted, since subtraction gives them, but not scored."""
GROUPS = [group for groups in BREAKDOWNS.values() for group in groups]


def groups_of(visit: Visit) -> tuple[str, ...]:
    sex, age = visit.values.get("sex"), visit.values.get("age")
    return (
        ALL,
        BREAKDOWNS["sex"][-1 if sex is None else int(sex)],
        BREAKDOWNS["age"][-1 if age is None else (age >= 70) + (age >= 80)],
    )


def answerable(task: str, answers: Sequence[str]) -> bool:
    """Whether each of the task's classes is made of the model's answers."""
    classes = TASKS[task]
    return all(labels_in(name, answers) for name in classes) and all(
        class_of(answer, task) is not None for answer in answers if any(compatible(answer, c) for c in classes)
    )


def class_of(label: str | None, task: str) -> int | None:
    """Return which of a task's classes contains the label."""
    if label not in CLASSES:
        return None
    return next((index for index, name in enumerate(TASKS[task]) if CLASSES[label] <= CLASSES[name]), None)


def labels_in(name: str, labels: Iterable[str] = CLASSES) -> list[str]:
    return [label for label in labels if CLASSES[label] <= CLASSES[name]]
