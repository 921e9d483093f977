"""Reading `/metrics` as Prometheus does."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_for


def scrape(api):
    """Values by name, less the prefix, and with any label's value after a colon."""
    response = api.get("/metrics")
    assert response.status_code == 200, response.text
    return {
        ":".join([sample.name.removeprefix("stepwell_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def wait_for_metrics(api, expected):
    def matching():
        found = scrape(api)
        return found if {name: found.get(name) for name in expected} == expected else None

    return wait_for(matching, f"the metrics {expected}")
