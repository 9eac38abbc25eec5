# Serves one script's functions to session.py. Each message is its length, and then its bytes.
# The first request holds the script. A reply has a count, that many rows of estimates, and texts that end in NUL.

# For scripts: these data give no fit, as FitError says in Python.
fit_error <- function(message) stop(errorCondition(message, class = "fit_error"))

# Its parent is base R, so nothing that the script defines can change what happens here.
local(envir = new.env(parent = baseenv()), {
  # The columns of an Estimate, each with its names here and in broom.
  columns <- list("estimate", c("se", "std.error"), c("lower", "conf.low"), c("upper", "conf.high"),
                  c("p_value", "p.value"), "df")

  reply <- function(status, texts = character(), numbers = numeric()) {
    body <- c(writeBin(length(numbers) %/% length(columns), raw(), endian = "little"),
              writeBin(as.double(numbers), raw(), endian = "little"),
              writeBin(enc2utf8(c(status, texts)), raw(), useBytes = TRUE))
    c(writeBin(length(body), raw(), endian = "little"), body)
  }

  as_table <- function(result) {
    if (is.numeric(result) && is.null(dim(result))) result <- list(parameter = names(result), estimate = result)
    if (is.matrix(result) || is.list(result)) result <- tryCatch(as.data.frame(result), error = function(e) NULL)
    if (!is.data.frame(result) || !nrow(result) || !any(c("estimate", columns[[5]]) %in% names(result)))
      stop("the function must return a data frame with the columns parameter, estimate and, if it can, se")
    column <- function(choices) result[[c(intersect(choices, names(result)), choices)[1]]]
    parameters <- column(c("parameter", "term"))
    if (is.null(parameters) && .row_names_info(result) > 0) parameters <- rownames(result)
    if (is.null(parameters) || anyNA(parameters) || anyDuplicated(parameters))
      stop("each row of the result needs a name of its own, in the column parameter")
    numbers <- lapply(columns, function(choices) {
      values <- column(choices)
      if (!is.null(values) && !is.numeric(values) && !all(is.na(values)))
        stop("the column ", choices[1], " must hold numbers")
      if (is.null(values)) rep(NA_real_, nrow(result)) else as.double(values)
    })
    list(parameters = as.character(parameters), numbers = unlist(numbers))
  }

  fit <- function(request, script) {
    method <- get0(request$name, globalenv(), mode = "function")
    if (is.null(method)) stop(script, " has no function ", request$name)
    takes <- names(formals(method))
    data <- request$data
    by_name <- is.list(data) && !is.data.frame(data) && isTRUE(takes[1] %in% names(data))
    data <- if (by_name) data[intersect(names(data), takes)] else list(data = data)
    # The call names the data and does not hold them, as R's models keep and print their calls.
    symbols <- lapply(names(data), as.name)
    if (by_name) names(symbols) <- names(data)
    arguments <- c(symbols, request$settings, if ("level" %in% takes) request["level"])
    set.seed(request$seed)
    as_table(do.call(method, arguments, envir = list2env(data, parent = globalenv())))
  }

  answer <- function(work) {
    warned <- character()
    note <- function(warning) {
      warned <<- c(warned, trimws(conditionMessage(warning)))
      tryInvokeRestart("muffleWarning")
    }
    tryCatch({
      table <- withCallingHandlers(work, warning = note)
      reply("ok", c(table$parameters, unique(warned)), table$numbers)
    }, error = function(error) {
      reply(if (inherits(error, "fit_error")) "failed" else "error", conditionMessage(error))
    })
  }

  receive <- function() {
    size <- readBin(connection, "integer", endian = "little")
    if (!length(size)) quit(save = "no")
    unserialize(readBin(connection, "raw", size))
  }

  month <- 30 * 24 * 3600
  connection <- socketConnection("127.0.0.1", as.integer(Sys.getenv("SIMSTUDY_PORT")), blocking = TRUE,
                                 open = "a+b", timeout = month)
  writeBin(charToRaw(Sys.getenv("SIMSTUDY_TOKEN")), connection)

  source <- receive()
  set.seed(1)  # what the script draws as it loads is the same in every worker
  fault <- tryCatch({
    eval(parse(text = source$text, srcfile = source$script, encoding = "UTF-8"), globalenv())
    NULL
  }, error = function(error) paste0("loading ", source$script, " failed: ", conditionMessage(error)))
  writeBin(reply("ok"), connection)

  repeat {
    request <- receive()
    writeBin(answer(if (is.null(fault)) fit(request, source$script) else stop(fault)), connection)
  }
})
