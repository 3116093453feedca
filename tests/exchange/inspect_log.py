"""Run in the environment of every-eval-ever: writes an Inspect log of a mock model.

It answers 40 questions twice each, and is wrong on the second try of the first WRONG.
"""

import sys

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log import write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes, match


def write(folder, wrong):
    asked = set()

    def reply(messages, *_):
        number = int(messages[-1].text.split()[1])
        output = ModelOutput.from_content("acme/tiny", str(number + (number in asked & wrong)))
        # Or the mock would download a tokenizer to count with.
        output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
        asked.add(number)
        return output

    samples = [Sample(input=f"Say {number}", target=str(number)) for number in range(100, 140)]
    task = inspect_ai.Task(samples, scorer=[match(), includes()], epochs=2, name="echo")
    model = get_model("mockllm/model", custom_outputs=reply, memoize=False)
    [log] = inspect_ai.eval(task, model=model, log_dir=folder, display="none", log_realtime=False)
    # The converter takes only the providers of real models.
    log.eval.model = "hf/acme/tiny"
    write_eval_log(log)


for count in sys.argv[1:]:
    write(f"inspect/{count}", set(range(100, 100 + int(count))))
