# The Great Expectations suite for your own files. It is yours to edit.
# An error stops the benchmark; a warning is stored and the run goes on. Checks on options have a
# `row_condition`, since short answers have none. docs/data.md lists the columns.
checks:
  repeated_id:
    severity: error
    message: An id is used more than once; in a file without ids, a question is. Keep one of each
    expect: expect_column_values_to_be_unique
    kwargs: {column: id}

  empty_option:
    severity: error
    message: An option is empty, but a later one is not
    expect: expect_column_values_to_be_between
    kwargs: {column: empty_options, max_value: 0}

  missing_gold:
    severity: error
    message: The answer is missing
    expect: expect_column_values_to_be_between
    kwargs: {column: gold_count, min_value: 1}

  gold_outside_options:
    severity: error
    message: The answer is neither the letter nor the text of an option
    expect: expect_column_values_to_be_between
    kwargs:
      column: gold_outside_options
      max_value: 0
      row_condition: {type: comparison, column: {name: option_count}, operator: ">", parameter: 0}

  repeated_option:
    severity: warning
    message: An option is repeated
    expect: expect_column_values_to_be_between
    kwargs: {column: repeated_options, max_value: 0}

  repeated_row:
    severity: warning
    message: The same question and options occur more than once
    expect: expect_column_values_to_be_unique
    kwargs: {column: question_hash}

  skewed_labels:
    severity: warning
    message: More than 70% of the answers are in one position
    expect: expect_column_values_to_be_between
    kwargs:
      column: gold_position_share
      max_value: 0.7
      row_condition: {type: comparison, column: {name: option_count}, operator: ">", parameter: 0}

  control_characters:
    severity: warning
    message: The text has control characters
    expect: expect_column_values_to_be_between
    kwargs: {column: control_characters, max_value: 0}

  garbled_question:
    severity: warning
    message: The question looks as if it was saved in the wrong encoding
    expect: expect_column_values_to_not_match_regex
    kwargs: {column: question, regex: "\u00c3[\u00a0-\u00bf]|\u00e2\u20ac|\ufffd"}
