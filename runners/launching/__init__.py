"""One launch of a run: from a request, through every refusal, to the parts that train in its folder."""
