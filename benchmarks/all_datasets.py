"""The benchmark flow on every dataset under GCL_DATASETS: from an empty cache, and fully cached."""

from common import gcl, scratch_home

if __name__ == "__main__":
    with scratch_home() as home:
        cold, cached = gcl("benchmark")[1], gcl("benchmark")[1]
        print((max(home.glob("reports/*")) / "leaderboard.md").read_text())
        print(f"From an empty cache: {cold:.0f} s. Fully cached: {cached:.0f} s.")
