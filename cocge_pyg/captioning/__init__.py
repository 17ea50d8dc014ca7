"""Captions that tell similar images apart (Luo, Price, Cohen and Shakhnarovich, CVPR 2018)."""

from cocge_pyg.captioning.config import CaptionConfig
from cocge_pyg.captioning.describer import Describer, Description
from cocge_pyg.captioning.evaluation import CaptionEvaluation, ImagePair, evaluate_captions
from cocge_pyg.captioning.survey import SurveyScore, score_survey, write_survey
from cocge_pyg.captioning.training import CaptionTrainingResult, train_captioner

__all__ = [
    "CaptionConfig",
    "CaptionEvaluation",
    "CaptionTrainingResult",
    "Describer",
    "Description",
    "ImagePair",
    "SurveyScore",
    "evaluate_captions",
    "score_survey",
    "train_captioner",
    "write_survey",
]
