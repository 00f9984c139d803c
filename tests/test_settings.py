"""Each setting is declared once; the flags and the public signatures must keep up with it."""

import inspect
from dataclasses import fields

import zseval
from zseval.cli.flags import FLAGS
from zseval.integrations import ZsevalCallback
from zseval.settings import BudgetSettings, ModelSettings, TaskSettings

FIELDS = (*fields(TaskSettings), *fields(ModelSettings), *fields(BudgetSettings))
DEFAULTS = {field.name: field.default for field in FIELDS}


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def test_evaluate_takes_every_setting_with_its_default():
    others = {"label": None, "progress": True, "out": None, "distributed": False}
    assert keywords(zseval.Evaluator) == DEFAULTS | others
    assert keywords(zseval.evaluate) == {**keywords(zseval.Evaluator), "step": None, "losses": None}


def test_the_callback_takes_every_keyword():
    assert keywords(ZsevalCallback) == keywords(zseval.Evaluator)


def test_every_setting_has_a_flag():
    assert FLAGS.keys() == DEFAULTS.keys()
