# The cross-fit of cis.py in glmnet. Writes the CPU seconds of its 180 paths alone, and its R2.
suppressMessages(library(glmnet))
x <- as.matrix(read.table("x")) * 1
trait <- scan("y", quiet = TRUE)
folds <- as.matrix(read.table("folds"))
adjusted <- predicted <- numeric(length(trait))
invisible(glmnet(x[1:100, ], trait[1:100]))
# cv.glmnet then calls this, so that its paths are timed without its own work.
untimed <- glmnet
seconds <- 0
assignInNamespace("glmnet", ns = "glmnet", function(x, y, ...) {
    force(x)
    seconds <<- seconds + sum(system.time(fit <- untimed(x, y, ...), gcFirst = FALSE)[1:2])
    fit
})
for (split in seq_len(nrow(folds))) {
    inner <- folds[split, ]
    train <- inner > 0
    y <- (trait - mean(trait[train])) / sd(trait[train])
    alphas <- c(0.1, 0.5, 1)
    fits <- lapply(alphas, function(a) cv.glmnet(x[train, ], y[train], alpha = a, foldid = inner[train]))
    best <- fits[[which.min(sapply(fits, function(fit) fit$cvm[fit$lambda == fit$lambda.1se]))]]
    adjusted[!train] <- adjusted[!train] + y[!train] / 2
    predicted[!train] <- predicted[!train] + predict(best, x[!train, ], s = "lambda.1se") / 2
}
cat(seconds, 1 - sum((adjusted - predicted)^2) / sum((adjusted - mean(adjusted))^2), file = "glmnet")
