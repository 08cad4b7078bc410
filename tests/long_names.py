"""Names as long and as alike as those of a large study. The hospitals are made up."""

_KINDS = {
    "Adenocarcinoma": "Lung,Colon,Rectal,Stomach,Prostate,Pancreatic,Esophageal,Endocervical",
    "Squamous Cell Carcinoma": "Lung,Cervical,Esophageal,Head and Neck",
    "Carcinoma": "Breast Invasive Ductal,Breast Invasive Lobular,Renal Clear Cell,"
    "Papillary Renal Cell,Chromophobe Renal Cell,Uterine Endometrioid,Bladder Urothelial,"
    "Hepatocellular,Adrenocortical,Papillary Thyroid,Follicular Thyroid",
    "Melanoma": "Cutaneous,Uveal",
    "Oligodendroglioma": "Anaplastic,Low-Grade",
    "Astrocytoma": "Anaplastic,Diffuse",
    "Stomach Adenocarcinoma": "Tubular,Diffuse Type,Intestinal Type",
}
CLASSES = (
    *(f"{organ} {kind}" for kind, organs in _KINDS.items() for organ in organs.split(",")),
    "Glioblastoma Multiforme",
    "High-Grade Serous Ovarian Cancer",
    "Uterine Serous Carcinoma/Uterine Papillary Serous Carcinoma",
    "Uterine Carcinosarcoma/Uterine Malignant Mixed Mullerian Tumor",
    "Undifferentiated Pleomorphic Sarcoma/Malignant Fibrous Histiocytoma/High-Grade Spindle Cell "
    "Sarcoma",
    "Mucinous Adenocarcinoma of the Colon and Rectum",
    "Pleural Mesothelioma, Epithelioid Type",
    "Dedifferentiated Liposarcoma",
    "Leiomyosarcoma",
    "Myxofibrosarcoma",
    "Pheochromocytoma",
    "Seminoma",
    "Mixed Germ Cell Tumor",
    "Thymoma",
)
SITES = tuple(
    pattern.format(town)
    for town in ("Northfield", "Eastmere", "Westbourne", "Southwold Vale")
    for pattern in (
        "University Hospital of {}, Department of Pathology",
        "{} Memorial Comprehensive Cancer Center",
        "{} General Hospital",
        "Royal Infirmary of {} NHS Foundation Trust",
        "{} Institute of Oncology and Tissue Bank",
    )
)
