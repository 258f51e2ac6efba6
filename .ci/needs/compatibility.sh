from_commit pi-1.0 b6ef634
