# The degree-9 unstructured mixed model by lme4, with Kenward-Roger SEs and degrees of freedom by pbkrtest.
# Usage: Rscript lme4_poly.R visits.csv. The last line printed has the CPU seconds and the REML criterion.
suppressMessages({
  library(lme4)
  library(pbkrtest)
})
visits <- read.csv(commandArgs(trailingOnly = TRUE)[1])
terms <- paste0("p", 1:9)
visits[terms] <- as.data.frame(predict(poly(1:24, 9), visits$time))
polynomial <- paste(terms, collapse = " + ")

used <- system.time({
  fit <- lmer(as.formula(sprintf("sbp ~ %s + (%s | id)", polynomial, polynomial)), visits)
  adjusted <- vcovAdj(fit)
  df <- apply(diag(10), 1, Lb_ddf, V0 = vcov(fit), Vadj = adjusted)
})
cat(sprintf("\n%.3f %.4f\n", used[["user.self"]] + used[["sys.self"]], REMLcrit(fit)))
