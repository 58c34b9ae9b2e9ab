"""Two modules tuned as one pipeline: a blur, which is used twice, and then a sum."""

import numpy as np

import costmodel as cm

BLUR = """
void ${name("blur")}(const float *restrict x, float *restrict out, long n) {
    long i = 0;
% if tune("unrolled", [False, True]):
    <% width = tune("width", [4, 8, 16]) %>
    for (; i + ${width} <= n; i += ${width}) {
%   for j in range(width):
        out[i + ${j}] = (x[i + ${j}] + x[i + ${j + 1}] + x[i + ${j + 2}]) / 3;
%   endfor
    }
% endif
    for (; i < n; i++) out[i] = (x[i] + x[i + 1] + x[i + 2]) / 3;
}
"""
SUMS = """
<% lanes = tune("lanes", [1, 8, 32]) %>
void ${name("sums")}(const float *x, double *sums, long n, long parts) {
#pragma omp parallel for if (parts > 1)
    for (long part = 0; part < parts; part++) {
        long i = n * part / parts, end = n * (part + 1) / parts;
        double lane[${lanes}] = {0}, sum = 0;
        for (; i + ${lanes} <= end; i += ${lanes})
            for (int j = 0; j < ${lanes}; j++) lane[j] += x[i + j];
        for (; i < end; i++) sum += x[i];
        for (int j = 0; j < ${lanes}; j++) sum += lane[j];
        sums[part] = sum;
    }
}
"""


def blur_host(this, x, out):
    return cm.CKernel(this.source, this.name("blur"), args=(x, out, len(out)), scratch=out)


def total_host(this, x, out):
    sums = np.empty(this.config.parts)
    return [
        cm.CKernel(this.source, this.name("sums"), args=(x, sums, len(x), len(sums)), scratch=sums),
        cm.Call(lambda sums, out: out.fill(sums.sum()), args=(sums, out), outputs=out),
    ]


def pipeline_host(this, x, out):
    once, twice = np.empty(len(x) - 2, np.float32), np.empty(len(x) - 4, np.float32)
    return [this.first(x, once), this.second(once, twice), this.total(twice, out)]


blur = cm.Module(BLUR, blur_host)
total = cm.Module(SUMS, total_host, space=cm.Space(parts=[1, 4]))  # only its host uses `parts`
pipeline = cm.Module(host=pipeline_host, parts={"first": blur, "second": blur, "total": total})

x, out = np.random.default_rng(0).random(200_000, np.float32), np.zeros(1, np.float32)
expected = np.convolve(x, np.array([1, 2, 3, 2, 1]) / 9, "valid").sum()
result = cm.rank_then_measure(
    lambda config: pipeline(config, x, out), pipeline.space, k=12, reference=expected
)
print(result.space_report)
print("best", dict(result.best.config), result.best.seconds)
