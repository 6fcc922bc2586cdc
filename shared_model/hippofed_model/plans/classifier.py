"""The settings of the classifier recipe."""

from hippofed_model.plan import Plan


class ClassifierPlan(Plan):
    pass
