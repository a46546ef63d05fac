"""Forking while another thread predicts."""

import os
import subprocess
import sys

import pytest

FORKING = """
import faulthandler, os, sys, threading, textcnn
texts = [f"my refund {chr(0x4E00 + number)} please" for number in range(2000)]
first, stopped = textcnn.load(sys.argv[1]), False
model = first

def predict():
    global model
    while not stopped:
        model = textcnn.load(sys.argv[1])  # A new model has all its caches to fill.
        model.predict(texts)

thread = threading.Thread(target=predict)
sys.setswitchinterval(1e-4)
thread.start()
try:
    for _ in range(25):
        if not (child := os.fork()):
            faulthandler.dump_traceback_later(30, exit=True)
            os._exit(int(model.predict(texts)[0] != "billing"))
        assert os.waitpid(child, 0)[1] == 0
finally:
    stopped = True
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_predicts_can_predict(model_path):
    subprocess.run([sys.executable, "-c", FORKING, model_path], check=True, timeout=300)
