resource "google_service_account" "launcher" {
  account_id   = "shardsmith-launcher"
  display_name = "Shardsmith: runs the flows and submits their jobs"

  depends_on = [google_project_service.api]
}

resource "google_service_account" "worker" {
  account_id   = "shardsmith-worker"
  display_name = "Shardsmith: Dataflow's workers"

  depends_on = [google_project_service.api]
}

locals {
  members = {
    launcher = google_service_account.launcher.member
    worker   = google_service_account.worker.member
  }

  bucket_roles = [
    { bucket = "raw", role = "roles/storage.objectViewer" },
    { bucket = "datasets", role = "roles/storage.objectUser" },
    { bucket = "temp", role = "roles/storage.objectUser" },
    # For storage.buckets.get: Beam's client reads the bucket's settings, to warn if soft delete is on.
    { bucket = "temp", role = "roles/storage.legacyBucketReader" },
  ]
}

# roles/dataflow.developer would also let the launcher start Cloud Build jobs.
resource "google_project_iam_custom_role" "launcher" {
  role_id = "shardsmithLauncher"
  title   = "Shardsmith launcher"
  permissions = [
    "compute.machineTypes.get",
    "dataflow.jobs.cancel",
    "dataflow.jobs.create",
    "dataflow.jobs.get",
    "dataflow.jobs.list",
    "dataflow.messages.list",
    "logging.logEntries.create",
    "resourcemanager.projects.get",
  ]

  depends_on = [google_project_service.api]
}

resource "google_project_iam_member" "grant" {
  for_each = {
    launcher = google_project_iam_custom_role.launcher.name
    worker   = "roles/dataflow.worker"
  }

  project = var.project
  role    = each.value
  member  = local.members[each.key]
}

resource "google_service_account_iam_member" "launcher_acts_as_worker" {
  service_account_id = google_service_account.worker.name
  role               = "roles/iam.serviceAccountUser"
  member             = local.members.launcher
}

resource "google_storage_bucket_iam_member" "grant" {
  for_each = merge([
    for account in keys(local.members) : {
      for grant in local.bucket_roles : "${account} ${grant.bucket} ${grant.role}" => merge(grant, { account = account })
    }
  ]...)

  bucket = google_storage_bucket.bucket[each.value.bucket].name
  role   = each.value.role
  member = local.members[each.value.account]
}

resource "google_artifact_registry_repository_iam_member" "pull" {
  for_each = local.members

  repository = google_artifact_registry_repository.images.name
  location   = var.region
  role       = "roles/artifactregistry.reader"
  member     = each.value
}
