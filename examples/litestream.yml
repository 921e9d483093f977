# Litestream for a Stepwell database, to be started by litestream.sh. docs/replication.md explains it.
#
#   STEPWELL_DB              the database, as an absolute path
#   LITESTREAM_REPLICA_URL   s3://bucket/prefix, which nothing else uses
#   AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION
#   AWS_ENDPOINT_URL         only for a store other than Amazon's

snapshot:
  # Never, since 0.5.10 spoils a snapshot if it checkpoints meanwhile. litestream.sh takes them.
  interval: 876000h
  retention: 72h

logging:
  level: warn

dbs:
  - path: ${STEPWELL_DB}

    # Keep these three. The writer waits for Litestream's checkpoint at exactly this length of
    # the log, and a checkpoint at any other time can leave commits out of the replica.
    min-checkpoint-page-count: 16000
    checkpoint-interval: 0s
    truncate-page-n: 0

    # The writer's wait includes up to one of these.
    monitor-interval: 250ms

    replica:
      url: ${LITESTREAM_REPLICA_URL}
      endpoint: ${AWS_ENDPOINT_URL}
      region: ${AWS_REGION}
      sync-interval: 250ms
