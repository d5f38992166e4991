import numpy as np
import soundfile
import soxr

import packer
from packer import audio
from packer.cli.quality import print_quality
from packer.corpus.selection import select
from packer.release.quality import distributions, worst_clips
from packer.report.sample import Listening
from packer.report.site import write_report
from tests.corpora import write_jsonl
from tests.curate.planted import read_jsonl
from tests.support import EXAMPLES


def test_faults_reach_the_index_the_caption_the_summary_and_the_report(build, tmp_path, capsys):
    given = read_jsonl(EXAMPLES / "clips.jsonl")[0]
    clean, rate = audio.decode(EXAMPLES / given["audio"])
    versions = {
        "clean": clean,
        "noisy": clean / 2 + np.random.default_rng(0).normal(0, clean.std() / 5, clean.shape),
        "clipped": np.clip(clean / np.abs(clean).max() * 5, -0.9, 0.9),
        "narrow": soxr.resample(soxr.resample(clean, rate, 7000), 7000, rate) / 2,
    }
    for name, samples in versions.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, rate)
    rows = [{"audio": f"{name}.wav", "words": given["words"], "events": []} for name in versions]
    write_jsonl(tmp_path / "clips.jsonl", rows)
    release = packer.open_release(
        build(tmp_path / "clips.jsonl", language="en", ratios="1,0,0", dnsmos=True).path
    )

    faults = {
        name: release[name].instruction.partition("The sound is ")[2].partition(".")[0] for name in versions
    }
    assert faults == {
        "clean": "",
        "noisy": "noisy",
        "clipped": "distorted by clipping",
        "narrow": "narrow-band, as over a telephone",
    }
    found = distributions(release)
    assert worst_clips(found)[:3] == ["noisy", "clipped", "narrow"]
    assert [one.measure.column for one in found][-1] == "dnsmos"
    for kept in (kept for one in found for kept in one.kept):
        assert len(select(release, kept.condition)) == kept.clips

    print_quality(release)
    assert '"clipped_percent <= 1" 3' in " ".join(capsys.readouterr().out.split())
    page = write_report(release, tmp_path / "report", Listening(sample=0), audit=False).page.read_text()
    assert '<a href="clips.html#id=noisy">' in page
