_target_: simstudy.prediction.score.prediction
