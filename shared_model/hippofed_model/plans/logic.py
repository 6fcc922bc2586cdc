"""The settings of the logic recipe."""

from hippofed_model.plan import Plan


class LogicPlan(Plan):
    pass
