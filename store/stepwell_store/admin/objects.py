"""The rules of the tables that name objects."""

QUERIES = [
    """SELECT format('manifest %d has lost its object at byte %d', manifest, start)
    FROM object_chunks c WHERE NOT EXISTS (SELECT 1 FROM objects WHERE id = c.object)""",
    """SELECT format('nothing uses the object %s', name) FROM objects o
    WHERE NOT EXISTS (SELECT 1 FROM object_chunks WHERE object = o.id)""",
    """SELECT format('the object %s is in use, but would be deleted', name)
    FROM spent_objects JOIN objects USING (name)""",
    """SELECT 'the objects are miscounted' WHERE NOT EXISTS (SELECT 1 FROM storage
        WHERE (objects, bytes) = (SELECT count(*), coalesce(sum(size), 0) FROM objects)
            AND spent = (SELECT count(*) FROM spent_objects))""",
    """SELECT format('%Q version %d is no streamed file, but its content is in objects', path,
        version)
    FROM blobs b CROSS JOIN versions v ON v.blob = b.id WHERE b.manifest IS NOT NULL
        AND NOT is_streamed AND EXISTS (SELECT 1 FROM object_chunks WHERE manifest = b.manifest)""",
]
