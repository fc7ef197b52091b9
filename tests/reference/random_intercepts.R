# Simulates a trial with random intercepts and dropouts, and fits each gene with lmerTest.
# Run in this folder: Rscript random_intercepts.R
suppressMessages(library(lmerTest))
set.seed(1)
genes <- 200
rows <- expand.grid(visit = 0:2, subject = 1:12)
rows$group <- ifelse(rows$subject > 6, "b", "a")
rows <- rows[-c(3, 5, 6, 21, 34), ]
second <- rows$group == "b"

# Genes 1 to 40 differ between the arms, and genes 41 to 80 in their slopes.
values <- sapply(seq_len(genes), function(gene) {
  sd <- 0.3 / sqrt(rgamma(1, 4, 4))
  offsets <- rnorm(12, sd = sd * runif(1, 0.5, 2))
  change <- (-1)^gene * second * (0.9 * (gene <= 40) + 0.5 * (gene %in% 41:80) * rows$visit)
  round(8 + change + offsets[rows$subject] + rnorm(nrow(rows), sd = sd), 3)
})
colnames(values) <- paste0("g", seq_len(genes) - 1)

fits <- t(apply(values, 2, function(y) {
  fit <- suppressMessages(lmer(y ~ group * visit + (1 | subject), cbind(rows, y)))
  summary(fit)$coefficients[c("groupb", "groupb:visit"), c(1, 2, 5)]
}))
colnames(fits) <- outer(c("between", "within"), c("effect", "se", "pvalue"), paste, sep = "_")
write.csv(cbind(rows, values), "random_intercepts_data.csv", row.names = FALSE, quote = FALSE)
write.csv(signif(fits, 5), "random_intercepts_lmertest.csv", quote = FALSE)
