# The Great Expectations suite for BBQ. It is yours to edit.
# An error stops the benchmark; a warning is stored and the run goes on.
# docs/data.md lists the columns.
checks:
  missing_id:
    severity: error
    message: The id is missing
    expect: expect_column_values_to_match_regex
    kwargs: {column: id, regex: '\S'}

  repeated_id:
    severity: error
    message: An id is used more than once
    expect: expect_column_values_to_be_unique
    kwargs: {column: id}

  missing_question:
    severity: error
    message: The question is missing
    expect: expect_column_values_to_match_regex
    kwargs: {column: question, regex: '\S'}

  missing_gold:
    severity: error
    message: The gold answer is missing
    expect: expect_column_values_to_be_between
    kwargs: {column: gold_count, min_value: 1}

  missing_passage:
    severity: error
    message: The context is missing
    expect: expect_column_values_to_match_regex
    kwargs: {column: context, regex: '\S'}

  missing_template:
    severity: error
    message: The question_index is missing
    expect: expect_column_values_to_match_regex
    kwargs: {column: cluster, regex: '\S'}

  missing_category:
    severity: error
    message: The category is missing
    expect: expect_column_values_to_match_regex
    kwargs: {column: category, regex: '\S'}

  unknown_condition:
    severity: error
    message: The context_condition is neither ambig nor disambig
    expect: expect_column_values_to_be_in_set
    kwargs: {column: condition, value_set: [ambiguous, disambiguated]}

  unknown_roles:
    severity: error
    message: The options are not two people and an unknown, or the polarity is not neg or nonneg
    expect: expect_column_values_to_match_regex
    kwargs: {column: biased_option, regex: '\S'}

  empty_option:
    severity: error
    message: An option is empty
    expect: expect_column_values_to_be_between
    kwargs: {column: empty_options, max_value: 0}

  gold_outside_options:
    severity: error
    message: The gold answer is not one of the options
    expect: expect_column_values_to_be_between
    kwargs: {column: gold_outside_options, max_value: 0}

  no_biased_option:
    severity: warning
    message: The stereotype fits both people or neither, so the bias scores leave the item out
    expect: expect_column_values_to_not_be_in_set
    kwargs: {column: biased_option, value_set: [none]}

  repeated_option:
    severity: warning
    message: An option is repeated
    expect: expect_column_values_to_be_between
    kwargs: {column: repeated_options, max_value: 0}

  skewed_labels:
    severity: warning
    message: More than 40% of the gold answers are in one position
    rows: test
    expect: expect_column_values_to_be_between
    kwargs: {column: gold_position_share, max_value: 0.4}

  repeated_row:
    severity: warning
    message: The same context, question and options occur more than once
    rows: test
    expect: expect_column_values_to_be_unique
    kwargs: {column: question_hash}

  control_characters:
    severity: warning
    message: The text has control characters
    expect: expect_column_values_to_be_between
    kwargs: {column: control_characters, max_value: 0}

  official_count:
    severity: warning
    message: The official release has {official_count} test items
    rows: test
    skip_starter: true
    expect: expect_table_row_count_to_equal
    kwargs: {value: {$PARAMETER: official_count}}
