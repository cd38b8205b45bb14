"""Everything that a server stores: the database, the job queue, the blobs and the broker. All SQL lives here."""
